from fanfold import create_function_app

app = create_function_app()
